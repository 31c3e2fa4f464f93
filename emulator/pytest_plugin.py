"""The pytest option that runs tests on the emulator."""
