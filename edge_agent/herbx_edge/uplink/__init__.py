"""How records reach the cloud: who the station is, its queue, and MQTT or a USB stick."""
