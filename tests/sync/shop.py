"""A Django site around the manual's views, which lie in the folder that it is started in."""

import os
from types import SimpleNamespace

import views
from django.conf import settings
from django.core.wsgi import get_wsgi_application
from django.urls import path

settings.configure(
    ROOT_URLCONF=__name__,
    ALLOWED_HOSTS=["127.0.0.1"],
    MIDDLEWARE=[f"{__name__}.sign_in"],
    DEBUG_PROPAGATE_EXCEPTIONS=True,
)
urlpatterns = [
    path("orders/<order>", views.ask_for_refund),
    path("refunds/<path:id>", views.show_refund),
]


def sign_in(view):
    def respond(request):
        request.user = SimpleNamespace(account=request.headers["Account"])
        response = view(request)
        response["Process"] = os.getpid()
        return response

    return respond


application = get_wsgi_application()
views.client.start("refund", {"amount": 0}, id="before")  # so that a fork inherits connections
