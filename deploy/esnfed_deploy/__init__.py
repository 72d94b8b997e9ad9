"""Kits, and the launchers of the hub and of a site's node."""

from esnfed_deploy.offline import go_offline

# Flower reads some of its switches as it is imported, and every launcher imports this package first.
go_offline()
