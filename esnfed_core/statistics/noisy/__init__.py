"""The only statistics that a site answers in a private job. Noise is added where they leave it."""
