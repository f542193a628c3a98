"""The auditor's pages, downloads, and the endpoints for witnesses."""
