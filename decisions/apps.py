from django.apps import AppConfig


class DecisionsConfig(AppConfig):
    name = "decisions"

    def ready(self) -> None:
        from decisions import known_tools
        from policies.checks import publish_warnings, tools_wanted

        publish_warnings.connect(known_tools.warnings)
        tools_wanted.connect(known_tools.for_policy)
