"""The secure sum: each pair of sites shares a mask, which one adds and the other subtracts."""
