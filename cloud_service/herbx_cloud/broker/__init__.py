"""The MQTT broker, embedded or Mosquitto, and the cloud's own connection to it."""
