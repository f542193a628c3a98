from django.urls import path

from accounts.api import api_urls
from policies import api
from policies.apply.api import apply_folder
from policies.views import editing, entries, reading, simulating

app_name = "policies"

# A policy's id may hold slashes, so it comes last.
urlpatterns = [
    path("policies/", reading.index, name="index"),
    path("policies/new/", reading.new, name="new"),
    path("policies/versions/<str:hash>/", reading.version, name="version"),
    path("policies/versions/<str:hash>/restore/", reading.roll_back, name="roll_back"),
    path("policies/history/<path:name>/", reading.history, name="history"),
    path("policies/changes/<int:pk>/", reading.changes, name="changes"),
    path("policies/edit/<path:name>/", editing.edit, name="edit"),
    path("policies/check/<path:name>/", editing.check, name="check"),
    path("policies/add-rule/<path:name>/", entries.add_rule, name="add_rule"),
    path("policies/entry/<path:name>/", entries.entry, name="entry"),
    path("policies/republish/<path:name>/", reading.republish, name="republish"),
    path("policies/try/<path:name>/", editing.try_call, name="try"),
    path("policies/suggest/", entries.suggest, name="suggest"),
    path("policies/suggest/<path:name>/", entries.suggest, name="suggest"),
    path("policies/preview/<path:name>/", simulating.preview, name="preview"),
    path("policies/inputs/<path:name>/", simulating.input_log, name="inputs"),
    path("policies/replay/<path:name>/", simulating.replay, name="replay"),
    path("policies/runs/<int:pk>/", simulating.simulation, name="simulation"),
    path("policies/runs/<int:pk>/<int:seq>/", simulating.kept_input, name="kept_input"),
    *api_urls(*api.ENDPOINTS, apply_folder),
]
