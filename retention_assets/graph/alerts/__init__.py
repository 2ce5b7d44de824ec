"""The sensors that raise alerts."""

from retention_assets.graph.alerts.sensor import alert_sensors

__all__ = ["alert_sensors"]
