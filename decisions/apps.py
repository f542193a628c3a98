from django.apps import AppConfig


class DecisionsConfig(AppConfig):
    name = "decisions"

    def ready(self) -> None:
        from accounts.users.erasing import erasing
        from decisions import known_tools
        from decisions.erasing import erase_traces
        from policies.checks import publish_warnings, tools_wanted

        publish_warnings.connect(known_tools.warnings)
        tools_wanted.connect(known_tools.for_policy)
        erasing.connect(erase_traces)
