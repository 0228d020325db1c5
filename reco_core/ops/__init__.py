"""Pure device functions, and the padded arrays that they take."""
