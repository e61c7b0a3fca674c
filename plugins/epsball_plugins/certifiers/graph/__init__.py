"""What a model computes, as a graph of operations that can be bounded."""
