package daemon

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"go.uber.org/zap"
	"golang.org/x/net/netutil"

	"github.com/skilld/skilld/client"
	"github.com/skilld/skilld/internal/api/grpcapi"
	"github.com/skilld/skilld/internal/daemon/config"
)

// maxConnections bounds each listener, so that one cannot use up the descriptors of all.
const maxConnections = 4096

func (d *Daemon) listen() error {
	addresses, err := listenAddresses(d.started)
	if err != nil {
		return err
	}
	tlsConfig, err := d.renewableTLS()
	if err != nil {
		return err
	}
	// This comes first, since a call may ask for a link to it.
	if err := d.listenConsole(tlsConfig); err != nil {
		return err
	}
	for _, address := range addresses {
		listener, err := bind(address)
		if err != nil {
			return fmt.Errorf("listen on %s: %w", address, err)
		}
		trust, secure := grpcapi.TrustNobody, tlsConfig
		if address.Network == "unix" {
			trust, secure = grpcapi.TrustOperator, nil
		}
		server := d.api.NewServer(trust, secure)
		address.Address = listener.Addr().String()
		d.servers, d.addresses = append(d.servers, server), append(d.addresses, address)
		d.options.Log.Info("listening", zap.Stringer("address", address))
		d.tasks.Go(func() {
			if err := server.Serve(listener); err != nil {
				d.fail(fmt.Errorf("serve %s: %w", address, err))
			}
		})
	}
	return d.listenMCP(tlsConfig)
}

// serveHTTP serves in the background until the server is closed. what names it in an error.
func (d *Daemon) serveHTTP(what string, server *http.Server, listener net.Listener) {
	d.tasks.Go(func() {
		if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			d.fail(fmt.Errorf("serve %s: %w", what, err))
		}
	})
}

// fail reports the first failure of a listener through Failed, and drops later ones.
func (d *Daemon) fail(err error) {
	select {
	case d.failed <- err:
	default:
	}
}

// listenAddresses always includes a socket, so that the operator has a way in
// that needs no token and no issuer.
func listenAddresses(settings *config.Config) ([]config.Address, error) {
	if slices.ContainsFunc(settings.Listen, func(address config.Address) bool { return address.Network == "unix" }) {
		return settings.Listen, nil
	}
	usual, err := client.DefaultAddress()
	if err != nil {
		return nil, err
	}
	socket, err := config.ParseAddress(usual, "")
	return append(slices.Clone(settings.Listen), socket), err
}

func bind(address config.Address) (listener net.Listener, err error) {
	if address.Network != "unix" {
		listener, err = net.Listen(address.Network, address.Address)
	} else if err = clearSocket(address.Address); err == nil {
		listener, err = listenPrivately(address.Address)
	}
	if err != nil {
		return nil, err
	}
	return netutil.LimitListener(listener, maxConnections), nil
}

// clearSocket prepares a path for a new socket. It removes nothing but a socket that a dead daemon left.
func clearSocket(path string) error {
	if limit := len(syscall.RawSockaddrUnix{}.Path); len(path) >= limit {
		return fmt.Errorf("the path is too long for a socket: choose one of under %d bytes", limit)
	}
	info, err := os.Lstat(path)
	if errors.Is(err, fs.ErrNotExist) {
		return os.MkdirAll(filepath.Dir(path), 0o700)
	}
	if err != nil {
		return err
	}
	if info.Mode().Type() != fs.ModeSocket {
		return errors.New("something other than a socket is there: choose another path with --listen")
	}
	probe, err := net.Dial("unix", path)
	if errors.Is(err, syscall.ECONNREFUSED) {
		return os.Remove(path)
	}
	if err == nil {
		probe.Close()
	}
	return errors.New("another daemon listens there: stop it, or choose another address with --listen")
}
