"""FedResPrompt: sites steer a frozen language model that only the hub runs."""
