"""Addresses, networks and interfaces, as text."""

from __future__ import annotations

from ipaddress import IPv4Address, IPv4Interface, IPv4Network, IPv6Address, IPv6Interface, IPv6Network

from durable._format.standard import Form

FORMS: dict[type, Form] = {
    cls: Form(f"ipaddress.{cls.__name__.lower()}", str, cls)
    for cls in (IPv4Address, IPv4Interface, IPv4Network, IPv6Address, IPv6Interface, IPv6Network)
}
