from django import forms
from django.http import JsonResponse
from django.views.decorators.http import require_POST

from reminders.jobs import send
from reminders.models import Reminder
from schedsup.django import client


class ReminderForm(forms.Form):
    text = forms.CharField(max_length=200)
    seconds = forms.IntegerField(min_value=1, max_value=10**8)


@require_POST
def add_reminder(request):
    form = ReminderForm(request.POST)
    if not form.is_valid():
        return JsonResponse(form.errors, status=400)
    reminder = Reminder.objects.create(text=form.cleaned_data["text"])
    when = f"in {form.cleaned_data['seconds']}s"
    # Inside a transaction, do this in `transaction.on_commit`.
    client().add(f"remind:{reminder.id}", when, python=send, args=[reminder.id])
    return JsonResponse({"id": reminder.id}, status=201)
