from django.db import models


class Reminder(models.Model):
    text = models.CharField(max_length=200)
    sent_at = models.DateTimeField(null=True)
