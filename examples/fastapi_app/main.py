"""A FastAPI app with a scheduler in each of its processes.

    uvicorn main:app --workers 4
    curl -X POST 'localhost:8000/reminders/ada?seconds=5'

One process owns the state and runs the jobs. The others stand by, and hand it what they add.
"""

from contextlib import asynccontextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Annotated

from fastapi import FastAPI, HTTPException, Query
from fastapi import Path as InPath

from schedsup import BackgroundScheduler, SchedsupError

scheduler = BackgroundScheduler(state_dir=".schedsup")

User = Annotated[str, InPath(pattern=r"^[a-z0-9-]{1,64}$")]


@scheduler.job("every 15m", timeout="5m")
def refresh_prices():
    print("prices refreshed")


def remind(user):
    with Path("reminded.txt").open("a") as file:
        file.write(f"{user}\n")


@asynccontextmanager
async def lifespan(app):
    async with scheduler:
        yield


app = FastAPI(lifespan=lifespan)


@app.post("/reminders/{user}", status_code=201)
async def add_reminder(user: User, seconds: Annotated[int, Query(ge=1, le=10**8)]):
    at = datetime.now(UTC) + timedelta(seconds=seconds)
    # It is on disk once this returns. A second one for the same user replaces the first.
    await scheduler.aio.add(f"remind:{user}", at, python=remind, args=[user])
    return {"at": at}


@app.delete("/reminders/{user}", status_code=204)
async def remove_reminder(user: User):
    try:
        await scheduler.aio.remove(f"remind:{user}")
    except SchedsupError as error:
        if error.code == "schedule_not_found":
            raise HTTPException(404) from None
        raise
