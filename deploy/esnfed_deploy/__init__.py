"""Keys, kits and the processes of a real federation."""
