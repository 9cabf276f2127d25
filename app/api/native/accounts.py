"""Routes for accounts."""

from fastapi import Response

from app.api.google.routing import Call, api_router
from app.api.google.wire import Message, reply
from app.services.access import authorize

router = api_router("/v1", "Accounts")


class Account(Message):
    name: str
    admin: bool


@router.get("/me", response_model=Account)
async def get_own_account(call: Call) -> Response:
    authorize(call.caller)
    return reply({"name": f"accounts/{call.caller.account}", "admin": call.caller.admin})
