"""Signing in: how django-allauth is fitted to Custos, for passwords, second factors and OpenID Connect."""
