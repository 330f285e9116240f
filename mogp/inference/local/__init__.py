"""The local solver: long series and large maps, whose detail is beyond any few hundred inducing points."""
