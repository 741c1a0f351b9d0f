// Package egress is the daemon's side of a run's connections.
//
// A [Gateway] checks each name against the run's rules, has the guard resolve and dial it, and
// reports what was reached and refused. conn.go counts a connection's bytes, and tls.go and http.go
// check that it carries the granted protocol, to the granted host. proxied.go hands a connection to a
// host that has a credential to the proxy of package credential.
package egress

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/skilld/skilld/fault"
	"github.com/skilld/skilld/internal/egress/credential"
	"github.com/skilld/skilld/internal/egress/guard"
	"github.com/skilld/skilld/internal/policy"
)

const (
	defaultConnections = 4096
	defaultBytes       = 4 << 30
	// maxOpen is the gateway's own bound. The sandbox has a lower one.
	maxOpen = 128
	// maxReported bounds each list of a report.
	maxReported = 64
)

// Cause is the kind of a refusal. There are few, so it can label a metric.
type Cause string

// The causes of refusals.
const (
	NotGranted  Cause = "not_granted"
	NotPublic   Cause = "not_public"
	Protocol    Cause = "protocol"
	OverLimit   Cause = "limit"
	Unreachable Cause = "unreachable"
	Credential  Cause = "credential"
)

// Options configure one run's gateway. Zero limits take their defaults.
type Options struct {
	Rules []policy.HostRule
	// Current, if set, is asked in place of Rules at each use, so that a host can be withdrawn.
	Current func() []policy.HostRule
	// Credentials, if set, serves the hosts that it covers. All others stay end to end.
	Credentials *credential.Proxy
	Guard       guard.Guard
	// Connections bounds the run's connections in all, and Bytes what they
	// carry both ways.
	Connections int
	Bytes       int64
	// Refused, if set, is told of each refusal.
	Refused func(Cause)
}

// Use is a host that a run tried to reach.
type Use struct {
	Host string
	// Port is zero when the name itself was refused.
	Port uint16
	// Reason says why it was refused.
	Reason string
}

// Report lists each host and port once, in the order in which they were tried.
type Report struct {
	Reached, Refused []Use
}

// Gateway is one run's way out, and implements sandbox.Network. With no rules
// it refuses, and reports, everything.
type Gateway struct {
	options    Options
	bytesLeft  atomic.Int64
	inspectors sync.WaitGroup

	mu     sync.Mutex
	closed bool
	// connections counts all that the run has dialled, and dialing those that are still connecting.
	connections, dialing int

	open   map[*conn]struct{}
	report Report
}

// New returns a gateway, which must be closed.
func New(options Options) *Gateway {
	options.Connections = cmp.Or(options.Connections, defaultConnections)
	options.Bytes = cmp.Or(options.Bytes, defaultBytes)
	if options.Current == nil {
		options.Current = func() []policy.HostRule { return options.Rules }
	}
	g := &Gateway{options: options, open: map[*conn]struct{}{}}
	g.bytesLeft.Store(options.Bytes)
	return g
}

// Allow returns the ports that are granted for a name. It makes no DNS query.
func (g *Gateway) Allow(host string) (ports []uint16, ok bool) {
	host, wellFormed := canonical(host)
	for _, rule := range g.options.Current() {
		if wellFormed && rule.Covers(host) && !slices.Contains(ports, rule.Port()) {
			ports = append(ports, rule.Port())
		}
	}
	if len(ports) == 0 {
		_ = g.refuse(host, 0, NotGranted, "no grant names this host")
	}
	return ports, len(ports) > 0
}

// canonical returns a name that is safe to show, whatever a script looked up.
func canonical(host string) (string, bool) {
	if name, ok := policy.CanonicalHost(host); ok {
		return name, true
	}
	return "(a malformed name)", false
}

// Dial connects to a granted host and port.
func (g *Gateway) Dial(ctx context.Context, host string, port uint16) (net.Conn, error) {
	host, wellFormed := canonical(host)
	protocol, inFull := g.granted(host, port)
	if protocol == 0 || !wellFormed {
		return nil, g.refuse(host, port, NotGranted, "no grant names this host and port")
	}
	proxy := g.options.Credentials
	hasCredential := protocol&policy.TLS != 0 && proxy != nil && proxy.Covers(host, port)
	c, err := g.connect(ctx, host, port, inFull, func(c *conn) {
		switch {
		case hasCredential:
			g.inspectors.Go(c.newProxied(inFull))
		case protocol == policy.TCP:
			addUse(&g.report.Reached, Use{Host: host, Port: port})
		default:
			g.inspectors.Go(c.newInspector(protocol))
		}
	})
	if err != nil {
		return nil, err
	}
	return c, nil
}

// granted returns what connections to a host and port may carry, and whether a rule names it in full.
func (g *Gateway) granted(host string, port uint16) (protocol policy.Protocol, named bool) {
	// Only a rule with the full name may reach a private address. So where there is one,
	// wildcard rules are ignored, and cannot widen the protocol to that address.
	var inFull, byWildcard policy.Protocol
	for _, rule := range g.options.Current() {
		switch {
		case !rule.Covers(host) || rule.Port() != port:
		case rule.InFull():
			inFull |= rule.Protocol()
		default:
			byWildcard |= rule.Protocol()
		}
	}
	return cmp.Or(inFull, byWildcard), inFull != 0
}

// connect dials within the run's limits. It calls start, if that is set, with g.mu held.
func (g *Gateway) connect(
	ctx context.Context, host string, port uint16, inFull bool, start func(*conn),
) (*conn, error) {
	if why := g.reserve(); why != "" {
		return nil, g.refuse(host, port, OverLimit, why)
	}
	upstream, err := g.options.Guard.Dial(ctx, host, port, inFull)
	c := g.register(upstream, host, port, start)
	switch {
	case c != nil:
		return c, nil
	case err == nil || ctx.Err() != nil:
		return nil, net.ErrClosed
	case errors.Is(err, fault.AddressNotAllowed):
		return nil, g.refuse(host, port, NotPublic,
			"its address is not public: the operator must list it under `hosts` and grant it by its full name")
	default:
		// The error itself may name an address of the operator's network.
		return nil, g.refuse(host, port, Unreachable, "it is granted, but did not resolve or answer")
	}
}

// reserve counts a connection that is about to be dialled, or says why it may not be.
func (g *Gateway) reserve() string {
	g.mu.Lock()
	defer g.mu.Unlock()
	switch {
	case g.closed:
		return "the run has ended"
	case g.connections >= g.options.Connections:
		return fmt.Sprintf("the run has made its %d connections", g.options.Connections)
	case g.dialing+len(g.open) >= maxOpen:
		return fmt.Sprintf("the run has %d connections open", maxOpen)
	case g.bytesLeft.Load() <= 0:
		return g.outOfBytesReason()
	}
	g.connections++
	g.dialing++
	return ""
}

func (g *Gateway) outOfBytesReason() string {
	return fmt.Sprintf("the run has used its %d bytes of traffic", g.options.Bytes)
}

// register records the end of a dial that reserve counted, and returns the script's side of the
// connection. It returns nil if the dial failed or the gateway has closed.
func (g *Gateway) register(upstream net.Conn, host string, port uint16, start func(*conn)) *conn {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.dialing--
	if upstream == nil {
		return nil
	}
	if g.closed {
		upstream.Close()
		return nil
	}
	c := &conn{Conn: upstream, gateway: g, host: host, port: port}
	g.open[c] = struct{}{}
	if start != nil {
		start(c)
	}
	return c
}

func (g *Gateway) forget(c *conn) {
	g.mu.Lock()
	defer g.mu.Unlock()
	delete(g.open, c)
}

func (g *Gateway) reached(host string, port uint16) {
	g.mu.Lock()
	defer g.mu.Unlock()
	addUse(&g.report.Reached, Use{Host: host, Port: port})
}

// refuse records a refusal, and returns it as an error.
func (g *Gateway) refuse(host string, port uint16, cause Cause, reason string) error {
	if g.options.Refused != nil {
		g.options.Refused(cause)
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	addUse(&g.report.Refused, Use{Host: host, Port: port, Reason: reason})
	return fault.New(fault.PolicyDenied, "%s: %s", host, reason)
}

// addUse adds a use to a list. A full list ends in an entry that says so.
func addUse(list *[]Use, use Use) {
	switch {
	case slices.ContainsFunc(*list, func(u Use) bool { return u.Host == use.Host && u.Port == use.Port }):
	case len(*list) < maxReported:
		*list = append(*list, use)
	case len(*list) == maxReported:
		*list = append(*list, Use{Host: "(more hosts)"})
	}
}

// Report returns what was reached and refused so far.
func (g *Gateway) Report() Report {
	g.mu.Lock()
	defer g.mu.Unlock()
	return Report{Reached: slices.Clone(g.report.Reached), Refused: slices.Clone(g.report.Refused)}
}

// Close ends every connection, and refuses new ones.
func (g *Gateway) Close() {
	g.mu.Lock()
	g.closed = true
	open := slices.Collect(maps.Keys(g.open))
	g.mu.Unlock()
	for _, c := range open {
		c.Close()
	}
	g.inspectors.Wait()
}
