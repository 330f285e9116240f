"""What the plots and TensorBoard both draw, on checked inputs and outputs. No window or pyplot state is involved."""
