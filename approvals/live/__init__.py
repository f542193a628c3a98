"""The live queue. Each web process has one watcher, which reads and renders a change once for all pages."""
