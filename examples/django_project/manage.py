"""A Django project that sends reminders.

python manage.py migrate
python manage.py schedsup run &
python manage.py runserver &
curl -d 'text=Water the plants' -d seconds=5 localhost:8000/reminders
python manage.py schedsup history
"""

import os

from django.core.management import execute_from_command_line

if __name__ == "__main__":
    os.environ.setdefault("DJANGO_SETTINGS_MODULE", "mysite.settings")
    execute_from_command_line()
