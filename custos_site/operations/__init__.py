"""Operating an installation: backups, probes, metrics, spans, the doctor and the API's description."""
