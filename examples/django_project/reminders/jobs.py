from datetime import timedelta

from django.utils import timezone

from reminders.models import Reminder
from schedsup.django import job


@job("0 3 * * *")
def purge():
    old = Reminder.objects.filter(sent_at__lt=timezone.now() - timedelta(days=30))
    print("purged", old.delete()[0])


def send(reminder_id):
    reminder = Reminder.objects.get(id=reminder_id)
    print("reminder:", reminder.text)
    reminder.sent_at = timezone.now()
    reminder.save()
