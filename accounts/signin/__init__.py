"""How django-allauth is fitted to Custos: passwords, second factors and OpenID Connect."""
