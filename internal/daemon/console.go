package daemon

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"

	"go.uber.org/zap"

	"github.com/skilld/skilld/internal/api/console"
	"github.com/skilld/skilld/internal/api/console/pages"
	"github.com/skilld/skilld/internal/daemon/config"
)

// consoleListener serves the console.
type consoleListener struct {
	address config.Address
	origin  string
	server  *http.Server
}

// ConsoleAddress returns where the daemon serves the console, or zero if it does not.
func (d *Daemon) ConsoleAddress() config.Address { return d.console.address }

// ConsoleLink implements grpcapi.Host.
func (d *Daemon) ConsoleLink() string {
	if d.console.origin == "" {
		return ""
	}
	return d.console.origin + console.LinkPath
}

// listenConsole gives no rights for the way in which a browser comes: only a sign-in does.
func (d *Daemon) listenConsole(tlsConfig *tls.Config) error {
	settings := d.started.Console
	address := settings.Listen
	if address.IsZero() {
		return nil
	}
	listener, err := bind(address)
	if err != nil {
		return fmt.Errorf("console.listen on %s: %w", address, err)
	}
	scheme := "http"
	if tlsConfig != nil && address.Network != "unix" {
		scheme, tlsConfig = "https", tlsConfig.Clone()
		tlsConfig.ClientAuth = tls.NoClientCert
		listener = tls.NewListener(listener, tlsConfig)
	}
	address.Address = listener.Addr().String()
	origin := settings.URL
	if origin == "" {
		host, _, _ := net.SplitHostPort(settings.Listen.Address)
		_, port, _ := net.SplitHostPort(address.Address)
		origin = scheme + "://" + net.JoinHostPort(host, port)
	}
	server, err := console.NewServer(console.Options{
		Origin: origin, Pages: pages.New(d.options.Log), SignIns: d.parts.SignIns, ClientFor: d.api.ClientForSignIn,
		Issuers: d.parts.Issuers, OIDC: settings.OIDC, Log: d.options.Log,
	})
	if err != nil {
		return errors.Join(err, listener.Close())
	}
	d.console = consoleListener{address: address, origin: origin, server: server}
	d.options.Log.Info("listening for the console; `skillctl console` prints a link that signs in",
		zap.Stringer("address", address))
	d.serveHTTP("the console on "+address.String(), server, listener)
	return nil
}

func (c consoleListener) close() {
	if c.server == nil {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), closeGrace)
	defer cancel()
	if c.server.Shutdown(ctx) != nil {
		c.server.Close()
	}
}
