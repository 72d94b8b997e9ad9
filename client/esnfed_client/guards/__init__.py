"""What stands between a request and the data: the policy, the privacy ledger and the audit log."""
