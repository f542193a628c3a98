"""Pages. Everyone with a role reads policies; only admins change them or see kept inputs."""
