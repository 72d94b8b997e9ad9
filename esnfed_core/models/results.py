"""The files that a run leaves in its folder, beside the model."""

RECORD_FILE = "run.json"
RECORD_VERSION = 1
REPORT_FILE = "report.html"
# The model before its refit. A site compares itself with this one, which never saw its held-out rows.
VALIDATED_FILE = "validated.safetensors"
# A site's own scores, alone against federated. They never leave it.
OWN_SCORES_FILE = "scores.json"
# What a later run goes on from: the hub's pooled sums, and how far a site has read each entity.
TOTALS_FILE = "totals.safetensors"
BOOKMARK_FILE = "bookmark.safetensors"
