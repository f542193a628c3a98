from django.dispatch import Signal

#: Sent with `approval=` and `reason=` ("held" or "escalated"), inside the transaction that makes the change.
needs_attention = Signal()
