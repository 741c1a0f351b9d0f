// Package postgrestest gives tests a real PostgreSQL on loopback (server.go), and a proxy that
// breaks the way to it (proxy.go).
package postgrestest

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	mathrand "math/rand/v2"
	"net"
	"net/url"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/skilld/skilld/test/kit/expect"
	"github.com/skilld/skilld/test/kit/machinetest"
)

// Password is that of every URL, for tests that it never shows.
var Password = "pw-" + rand.Text()

// supervise runs the server until its own input ends, which a test's process cannot forget to do.
// It removes the files unless it was told to keep them.
const supervise = `dir=$1; shift; "$@" & server=$!
read -r signal; kill -s "${signal:-QUIT}" $server; wait $server
[ -n "$signal" ] || rm -rf "$dir"`

// Server is a PostgreSQL server with a folder of its own.
type Server struct {
	// Address is its host and port, which a restart keeps.
	Address string

	t          testing.TB
	bin, dir   string
	settings   []string
	user       *syscall.Credential
	supervisor *exec.Cmd
	control    io.WriteCloser
}

// shared lasts until the test's process ends.
var shared struct {
	once   sync.Once
	server *Server
	err    error
}

// NewDatabase returns the URL of an empty database, on a server that the process's tests share.
// Without PostgreSQL it fails the test if CI is set, and otherwise skips it.
func NewDatabase(t testing.TB) string {
	t.Helper()
	bin := findPrograms(t)
	shared.once.Do(func() { shared.server, shared.err = create(bin, nil) })
	expect.NoError(t, shared.err)
	return shared.server.NewDatabase(t)
}

// Start returns a server for one test, which may stop it. A setting is like "fsync=on"; without that
// one, commits survive the server's crash but not the machine's.
func Start(t testing.TB, settings ...string) *Server {
	t.Helper()
	s, err := create(findPrograms(t), settings)
	expect.NoError(t, err)
	s.t = t
	t.Cleanup(func() {
		s.Crash()
		expect.NoError(t, os.RemoveAll(s.dir))
	})
	return s
}

func findPrograms(t testing.TB) (bin string) {
	t.Helper()
	if path, err := exec.LookPath("initdb"); err == nil {
		return filepath.Dir(path)
	}
	// Debian keeps them off the PATH.
	if found, _ := filepath.Glob("/usr/lib/postgresql/*/bin/initdb"); len(found) > 0 {
		return filepath.Dir(found[len(found)-1])
	}
	const lacking = "this test needs PostgreSQL 15 or later: run `apt-get install postgresql`, or put initdb on the PATH"
	machinetest.Need(t, errors.New(lacking))
	return ""
}

func create(bin string, settings []string) (s *Server, err error) {
	s = &Server{bin: bin, settings: append([]string{
		"listen_addresses=127.0.0.1", "unix_socket_directories=", "fsync=off", "max_connections=300", "shared_buffers=32MB",
	}, settings...)}
	if s.dir, err = os.MkdirTemp("", "skilld-postgres-"); err != nil {
		return nil, err
	}
	passwordFile := filepath.Join(s.dir, "password")
	err = errors.Join(os.WriteFile(passwordFile, []byte(Password), 0o600), s.dropRoot(s.dir, passwordFile))
	if err == nil {
		// The locale does not sort by bytes, and the daemon's role is no superuser, as at most sites.
		err = s.run("initdb", "-D", filepath.Join(s.dir, "data"), "-U", "postgres", "--no-sync", "--encoding=UTF8",
			"--locale=C", "--locale-provider=icu", "--icu-locale=en-US", "--auth=scram-sha-256", "--pwfile", passwordFile)
	}
	if err == nil {
		s.Address, err = freeAddress()
	}
	if err == nil {
		err = s.start()
	}
	if err == nil {
		err = s.administer("CREATE ROLE skilld LOGIN PASSWORD '" + Password + "'")
	}
	if err != nil {
		s.stop("QUIT")
		return nil, errors.Join(err, os.RemoveAll(s.dir))
	}
	return s, nil
}

// dropRoot gives the paths to the user that the server will run as, since it refuses root.
func (s *Server) dropRoot(paths ...string) error {
	if os.Geteuid() != 0 {
		return nil
	}
	nobody, err := user.Lookup("nobody")
	if err != nil {
		return err
	}
	uid, _ := strconv.ParseUint(nobody.Uid, 10, 32)
	gid, _ := strconv.ParseUint(nobody.Gid, 10, 32)
	s.user = &syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}
	for _, path := range paths {
		err = errors.Join(err, os.Chown(path, int(uid), int(gid)))
	}
	return err
}

func (s *Server) command(program string, args ...string) *exec.Cmd {
	command := exec.Command(program, args...) //nolint:noctx // The shared server outlasts any test.
	// A group of its own keeps Ctrl-C from the supervisor, which must live to clean up.
	command.Dir, command.SysProcAttr = s.dir, &syscall.SysProcAttr{Credential: s.user, Setpgid: true}
	return command
}

func (s *Server) run(program string, args ...string) error {
	if output, err := s.command(filepath.Join(s.bin, program), args...).CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w\n%s", program, err, output)
	}
	return nil
}

// freeAddress has a port below those that the kernel hands out, so that it is still free after a stop.
func freeAddress() (address string, err error) {
	for range 100 {
		var listener net.Listener
		address = fmt.Sprint("127.0.0.1:", 15000+mathrand.IntN(15000))
		if listener, err = new(net.ListenConfig).Listen(context.Background(), "tcp", address); err == nil {
			return address, listener.Close()
		}
	}
	return "", err
}

func (s *Server) start() error {
	_, port, _ := net.SplitHostPort(s.Address)
	args := []string{"-c", supervise, "sh", s.dir, filepath.Join(s.bin, "postgres"), "-D", "data", "-p", port}
	for _, setting := range s.settings {
		args = append(args, "-c", setting)
	}
	log, err := os.OpenFile(filepath.Join(s.dir, "log"), os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer log.Close()
	supervisor := s.command("sh", args...)
	supervisor.Stdout, supervisor.Stderr = log, log
	if s.control, err = supervisor.StdinPipe(); err != nil {
		return err
	}
	if err := supervisor.Start(); err != nil {
		return err
	}
	s.supervisor = supervisor
	for began := time.Now(); ; time.Sleep(20 * time.Millisecond) {
		if err = s.administer("SELECT"); err == nil {
			return nil
		}
		if time.Since(began) > expect.Timeout {
			return fmt.Errorf("PostgreSQL did not start: %w\n%s", err, s.Log())
		}
	}
}

func (s *Server) stop(signal string) {
	if s.supervisor != nil {
		// Neither can fail while the supervisor runs, and if it does not there is nothing to stop.
		_, _ = fmt.Fprintln(s.control, signal)
		_ = s.supervisor.Wait()
		s.supervisor = nil
	}
}

// Stop shuts the server down cleanly, ending its connections.
func (s *Server) Stop() { s.stop("INT") }

// Crash ends the server with nothing saved, so that it has to recover.
func (s *Server) Crash() { s.stop("QUIT") }

// Resume starts the server after Stop or Crash, and returns once it answers.
func (s *Server) Resume() {
	s.t.Helper()
	expect.NoError(s.t, s.start())
}

// Log returns all that the server has logged.
func (s *Server) Log() string {
	text, _ := os.ReadFile(filepath.Join(s.dir, "log"))
	return cmp.Or(string(text), "(no log)")
}

func (s *Server) url(role, database string) string {
	return (&url.URL{
		Scheme: "postgres", User: url.UserPassword(role, Password), Host: s.Address, Path: database, RawQuery: "sslmode=disable",
	}).String()
}

func (s *Server) administer(statement string) error {
	return execute(s.url("postgres", "postgres"), statement)
}

func execute(url, statement string) error {
	ctx, cancel := context.WithTimeout(context.Background(), expect.Timeout)
	defer cancel()
	conn, err := pgx.Connect(ctx, url)
	if err != nil {
		return err
	}
	_, err = conn.Exec(ctx, statement)
	return errors.Join(err, conn.Close(ctx))
}

// Exec runs statements in the database at a URL, as an operator would with psql.
func Exec(t testing.TB, url, statements string) {
	t.Helper()
	expect.NoError(t, execute(url, statements))
}

// NewDatabase returns the URL of an empty database.
func (s *Server) NewDatabase(t testing.TB) string {
	t.Helper()
	name := "test_" + strings.ToLower(rand.Text())
	expect.NoError(t, s.administer("CREATE DATABASE "+name+" OWNER skilld"))
	return s.url("skilld", name)
}
