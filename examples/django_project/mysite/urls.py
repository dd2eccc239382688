from django.urls import path
from reminders.views import add_reminder

urlpatterns = [path("reminders", add_reminder)]
