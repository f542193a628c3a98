from typing import Any

from allauth.socialaccount.providers.openid_connect.provider import OpenIDConnectProvider

from accounts.credentials import digest


class Provider(OpenIDConnectProvider):
    def extract_uid(self, data: dict[str, Any]) -> str:
        """A subject is unique only at its issuer: after a change of provider, none must match an old one."""
        return digest(f"{self.app.settings['server_url']}\0{super().extract_uid(data)}")
