"""The GPRN on inducing points, by mean-field variational Bayes."""
