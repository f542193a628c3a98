"""An admin's pages for agents and their keys."""

from django.core.paginator import Paginator
from django.db.models import Prefetch
from django.http import HttpRequest, HttpResponse, QueryDict
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.http import require_http_methods, require_POST, require_safe

from accounts import actions
from accounts.access import role_required, signed_in
from accounts.agents.forms import AgentForm, NewAgentForm, RotationForm
from accounts.agents.snippets import snippets
from accounts.lookups import published_policies
from accounts.models import Agent, AgentKey
from accounts.views.forms import PAGE_SIZE, posted, refusals_on, reported
from custos.errors import InvalidInput

ENDED_KEYS_SHOWN = 5


@role_required("admin")
@require_safe
def index(request: HttpRequest) -> HttpResponse:
    keys = Prefetch("keys", AgentKey.objects.live(), to_attr="live_keys")
    agents = Agent.objects.order_by("name").select_related("owner").prefetch_related(keys)
    if search := request.GET.get("q", "").strip()[:254]:
        agents = agents.filter(name__icontains=search)
    page = Paginator(agents, PAGE_SIZE).get_page(request.GET.get("page"))
    context = {"page": page, "search": search, "policies": published_policies()}
    return render(request, "accounts/agents.html", context)


@role_required("admin")
@require_http_methods(["GET", "POST"])
def add(request: HttpRequest) -> HttpResponse:
    policies = published_policies()
    form = NewAgentForm(posted(request), initial={"owner": request.user.pk}, policies=policies)
    if form.is_valid():
        name, policy, owner = (form.cleaned_data[field] for field in ("name", "policy", "owner"))
        with refusals_on(form):
            agent, key = actions.add_agent(name, policy=policy, owner=owner, by=signed_in(request))
            return _page(request, agent, key=key)
    return render(request, "accounts/agent_new.html", {"form": form, "policies": policies})


@role_required("admin")
@require_http_methods(["GET", "POST"])
def detail(request: HttpRequest, pk: int) -> HttpResponse:
    agent = get_object_or_404(Agent, pk=pk)
    form = _settings_form(agent, posted(request))
    if not form.is_valid():
        return _page(request, agent, form=form)
    policy, owner = form.cleaned_data["policy"], form.cleaned_data["owner"]
    with reported(request, "Saved. The agent’s next call uses these settings."):
        actions.change_agent(agent, policy=policy, owner=owner, by=signed_in(request))
    return redirect("accounts:agent", pk)


@role_required("admin")
@require_POST
def issue_key(request: HttpRequest, pk: int) -> HttpResponse:
    agent, form = get_object_or_404(Agent, pk=pk), RotationForm(request.POST)
    if not form.is_valid():
        raise InvalidInput("Choose when the agent’s other keys end.")
    key = actions.issue_agent_key(agent, overlap=form.cleaned_data["hours"], by=signed_in(request))
    return _page(request, agent, key=key)


@role_required("admin")
@require_POST
def revoke_key(request: HttpRequest, pk: int) -> HttpResponse:
    key = get_object_or_404(AgentKey, pk=pk)
    with reported(request, f"Key {pk} is revoked."):
        actions.revoke_agent_keys(key.agent, only=pk, by=signed_in(request))
    return redirect("accounts:agent", key.agent_id)


@role_required("admin")
@require_POST
def pause(request: HttpRequest, pk: int, paused: bool) -> HttpResponse:
    actions.pause_agent(get_object_or_404(Agent, pk=pk), paused, by=signed_in(request))
    return redirect("accounts:agent", pk)


@role_required("admin")
@require_POST
def pause_all(request: HttpRequest, paused: bool) -> HttpResponse:
    actions.pause_all(paused, by=signed_in(request))
    return redirect("accounts:agents")


def _settings_form(agent: Agent, data: QueryDict | None = None) -> AgentForm:
    state = {"policy": agent.policy, "owner": agent.owner_id}
    return AgentForm(data, initial=state, policies=published_policies())


def _page(
    request: HttpRequest, agent: Agent, *, form: AgentForm | None = None, key: str = ""
) -> HttpResponse:
    live = list(agent.keys.live().order_by("-pk"))
    ended = agent.keys.exclude(pk__in=[row.pk for row in live]).order_by("-pk")[:ENDED_KEYS_SHOWN]
    context = {
        "agent": agent,
        "form": form or _settings_form(agent),
        "published": agent.policy in published_policies(),
        "key": key,
        "keys": [*live, *ended],
        "has_live_key": bool(live),
        "rotation": RotationForm(),
        "snippets": snippets(key),
    }
    return render(request, "accounts/agent.html", context)
