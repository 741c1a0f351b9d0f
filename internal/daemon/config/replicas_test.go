package config

import "testing"

func TestAdvertisedAddresses(t *testing.T) {
	for text, want := range map[string]HostPort{
		"10.0.0.7": {"10.0.0.7", ""}, "fd00::7": {"fd00::7", ""}, "[fd00::7]:7446": {"fd00::7", "7446"},
		"skilld-0.skilld:7446": {"skilld-0.skilld", "7446"},
	} {
		if got, err := parseHostPort(text); got != want {
			t.Errorf("%q is %v, %v", text, got, err)
		}
	}
	for _, text := range []string{"", ":7446", "0.0.0.0", "[::]:1", "host:0", "host:65536", "host:http", "$(POD_IP)", "tcp://host:1"} {
		if got, err := parseHostPort(text); err == nil {
			t.Errorf("%q is %v", text, got)
		}
	}
}
