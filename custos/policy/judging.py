from custos.policy.compiling import compile_condition

__all__ = ["compile_condition"]
