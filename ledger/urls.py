from django.urls import path

from ledger.views import checks, downloads, records, witness

app_name = "ledger"
urlpatterns = [
    path("ledger/", records.browse, name="list"),
    path("ledger/records/<int:seq>/", records.record, name="record"),
    path("ledger/call/", records.call, name="call"),
    path("ledger/verify/", checks.verify, name="verify"),
    path("ledger/coverage/", checks.coverage, name="coverage"),
    path("ledger/bundles/", checks.bundles, name="bundles"),
    path("ledger/bundles/check/", checks.check_bundle, name="check_bundle"),
    path("ledger/jobs/<int:pk>/", checks.job, name="job"),
    path("ledger/jobs/<int:pk>/progress/", checks.progress, name="progress"),
    path("ledger/jobs/<int:pk>/bundle.tar.gz", downloads.bundle, name="bundle"),
    path("ledger/report.<slug:extension>", downloads.report, name="report"),
    path("ledger/receipt.json", downloads.receipt, name="receipt"),
    path("ledger/receipt-checker.html", downloads.receipt_checker, name="receipt_checker"),
    path("ledger/ledger.pub", downloads.public_key, name="public_key"),
    path("ledger/checkpoint", witness.checkpoint, name="checkpoint"),
    path("ledger/consistency", witness.consistency, name="consistency"),
    path("ledger/keys", witness.keys, name="keys"),
]
