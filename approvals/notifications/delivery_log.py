"""What the delivery log says of each destination."""

from django.db.models import OuterRef, QuerySet, Subquery

from approvals.notifications.models import Delivery, DeliveryStatus, Destination


def with_latest_state() -> QuerySet[Destination]:
    """Return the admins' destinations, each with `latest`: the state of the last message that was tried."""
    tried = (
        Delivery.objects.filter(destination=OuterRef("pk"))
        .exclude(result="")
        .exclude(state=DeliveryStatus.SKIPPED)
    )
    return Destination.objects.shared().annotate(latest=Subquery(tried.order_by("-pk").values("state")[:1]))
