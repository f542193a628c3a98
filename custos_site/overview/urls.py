from django.urls import path

from custos_site.overview import views

app_name = "overview"
urlpatterns = [path("", views.overview, name="index")]
