package config

import (
	"fmt"
	"net"
	"regexp"
	"strconv"
	"time"
)

// Replicas configures a daemon that shares its store with others.
type Replicas struct {
	// Listen is zero for a free port on the address from which the database is reached.
	Listen Address
	// Advertise is how the others reach Listen. What is empty in it is the listener's.
	Advertise HostPort
	// DrainDelay is how long a stopping replica goes on taking calls, while load balancers catch up.
	DrainDelay time.Duration
}

// HostPort is an address to connect to.
type HostPort struct{ Host, Port string }

func (f *file) decodeReplicas(v value) {
	v.fields(keys{
		"listen": one(&f.Replicas.Listen, func(text string) (Address, error) {
			address, err := v.address(text)
			if err == nil && address.Network != "tcp" {
				err = fmt.Errorf("replicas reach each other over TCP: write HOST:PORT in place of %.200q", text)
			}
			return address, err
		}),
		"advertise":   one(&f.Replicas.Advertise, parseHostPort),
		"drain_delay": one(&f.Replicas.DrainDelay, duration),
	})
}

var hostName = regexp.MustCompile(`^[A-Za-z0-9]([A-Za-z0-9._-]{0,252})$`)

// parseHostPort reads "HOST" or "HOST:PORT".
func parseHostPort(text string) (HostPort, error) {
	host, port, err := net.SplitHostPort(text)
	if err != nil {
		host, port = text, ""
	}
	ip := net.ParseIP(host)
	number, _ := strconv.ParseUint(port, 10, 17)
	if ip.IsUnspecified() || ip == nil && !hostName.MatchString(host) || port != "" && (number < 1 || number > 65535) {
		return HostPort{}, fmt.Errorf("other replicas cannot connect to %.200q: write this one's HOST or HOST:PORT", text)
	}
	return HostPort{host, port}, nil
}
