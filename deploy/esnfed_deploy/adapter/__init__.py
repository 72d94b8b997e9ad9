"""Every use of Flower from outside `flwr.app`, `flwr.clientapp` and `flwr.serverapp`: one file per API."""
