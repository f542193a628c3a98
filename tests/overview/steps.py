from django.test import Client


def page(user, address="/"):
    client = Client()
    client.force_login(user)
    return client.get(address)


def totals(chart):
    return {series.name: series.total for series in chart.series if series.total}
