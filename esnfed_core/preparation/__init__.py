"""From a table's raw values to the columns that a feature map reads. It is fitted from sums."""
