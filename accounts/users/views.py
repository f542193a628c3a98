"""An admin's pages for users and review groups."""

from allauth.mfa.models import Authenticator
from allauth.mfa.utils import is_mfa_enabled
from allauth.socialaccount.models import SocialAccount
from django.conf import settings
from django.core.paginator import Paginator
from django.db.models import Exists, OuterRef, Prefetch, Q
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.http import require_http_methods, require_POST, require_safe

from accounts import actions, links
from accounts.access import role_required, signed_in
from accounts.lookups import published_policies
from accounts.models import ReviewGroup, User
from accounts.names import folded
from accounts.signin.oidc import identity_of
from accounts.users.forms import GroupForm, NewUserForm, UserForm
from accounts.views.forms import PAGE_SIZE, posted, refusals_on, reported

#: The buttons on a user's page that take no input: the action, and what is said afterwards.
CHANGES = {
    "mail": (actions.queue_password_mail, "The link is being mailed."),
    "remove-second-factor": (actions.remove_second_factor, "The second factor is removed."),
    "disconnect": (actions.disconnect_identity, "Single sign-on is disconnected."),
    "deactivate": (actions.deactivate_user, "The user is deactivated and signed out."),
    "reactivate": (actions.reactivate_user, "The user is active again, with no role and no password."),
    "erase": (actions.erase_user, "The person is erased. Only their name is left."),
}


@role_required("admin")
@require_safe
def index(request: HttpRequest) -> HttpResponse:
    users = User.objects.order_by("-is_active", "folded_name").prefetch_related("review_groups")
    if search := request.GET.get("q", "").strip()[:254]:
        users = users.filter(Q(folded_name__contains=folded(search)) | Q(email__icontains=search))
    rows = users.annotate(
        has_second_factor=Exists(Authenticator.objects.filter(user=OuterRef("pk"))),
        has_identity=Exists(SocialAccount.objects.filter(user=OuterRef("pk"))),
    )
    page = Paginator(rows, PAGE_SIZE).get_page(request.GET.get("page"))
    return render(request, "accounts/users.html", {"page": page, "search": search})


@role_required("admin")
@require_http_methods(["GET", "POST"])
def add(request: HttpRequest) -> HttpResponse:
    form = NewUserForm(posted(request), initial={"roles": ["reviewer"]})
    if form.is_valid():
        with refusals_on(form):
            person, link = actions.invite_user(
                form.cleaned_data["name"], **form.changes(), by=signed_in(request)
            )
            return _page(request, person, link=link)
    return render(request, "accounts/user_new.html", {"form": form})


@role_required("admin")
@require_http_methods(["GET", "POST"])
def detail(request: HttpRequest, pk: int) -> HttpResponse:
    person = get_object_or_404(User, pk=pk)
    form = UserForm(posted(request), initial=_state(person))
    if not form.is_valid():
        return _page(request, person, form=form)
    with reported(request, "Saved."):
        actions.change_user(person, **form.changes(), by=signed_in(request))
    return _back_to(request, person)


@role_required("admin")
@require_POST
def link(request: HttpRequest, pk: int) -> HttpResponse:
    person = get_object_or_404(User, pk=pk)
    return _page(request, person, link=links.password_link(person, by=signed_in(request)))


@role_required("admin")
@require_POST
def change(request: HttpRequest, pk: int, what: str) -> HttpResponse:
    person = get_object_or_404(User, pk=pk)
    action, done = CHANGES[what]
    with reported(request, done):
        action(person, by=signed_in(request))
    return _back_to(request, person)


@role_required("admin")
@require_http_methods(["GET", "POST"])
def groups(request: HttpRequest) -> HttpResponse:
    form = GroupForm(posted(request))
    if form.is_valid():
        with refusals_on(form):
            actions.add_group(form.cleaned_data["name"], by=signed_in(request))
            return redirect("accounts:groups")
    members = Prefetch("members", User.objects.order_by("folded_name"))
    context = {"form": form, "groups": ReviewGroup.objects.prefetch_related(members)}
    return render(request, "accounts/groups.html", {**context, "policies": published_policies()})


@role_required("admin")
@require_POST
def set_group_policy(request: HttpRequest, pk: int) -> HttpResponse:
    group = get_object_or_404(ReviewGroup, pk=pk)
    with reported(request, f"Saved. The personal keys of {group} follow from their next call."):
        actions.set_group_policy(group, request.POST.get("policy", group.policy), by=signed_in(request))
    return redirect("accounts:groups")


@role_required("admin")
@require_POST
def delete_group(request: HttpRequest, pk: int) -> HttpResponse:
    group = get_object_or_404(ReviewGroup, pk=pk)
    with reported(request, f"The group {group} is deleted."):
        actions.delete_group(group, by=signed_in(request))
    return redirect("accounts:groups")


def _state(person: User) -> dict[str, object]:
    joined = [group.pk for group in person.review_groups.order_by("pk")]
    return {"email": person.email, "roles": person.roles, "groups": joined}


def _page(
    request: HttpRequest, person: User, *, form: UserForm | None = None, link: str = ""
) -> HttpResponse:
    context = {
        "person": person,
        "form": form or UserForm(initial=_state(person)),
        "link": link,
        "can_mail": settings.CUSTOS_MAIL and person.email,
        "has_second_factor": is_mfa_enabled(person),
        "identity": identity_of(person),
        "tokens": person.tokens.live().order_by("-pk"),
    }
    return render(request, "accounts/user.html", context)


def _back_to(request: HttpRequest, person: User) -> HttpResponse:
    """An admin who has just given up the role can no longer open that page."""
    if person == request.user and "admin" not in person.roles:
        return redirect("accounts:account")
    return redirect("accounts:user", person.pk)
