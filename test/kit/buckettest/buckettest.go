// Package buckettest gives tests a real S3-compatible server: SeaweedFS, on loopback.
//
// Starting one sets AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY for the whole test program, and so for
// the daemons that it starts. Each URL names its endpoint and region, so no other host is asked for anything.
package buckettest

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	mathrand "math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"

	"github.com/skilld/skilld/internal/store/objectstore"
	"github.com/skilld/skilld/test/kit/expect"
	"github.com/skilld/skilld/test/kit/machinetest"
)

// The one bucket, and the credentials that the server takes.
const (
	Bucket    = "skilld"
	AccessKey = "test"
	SecretKey = "only-for-tests"

	region = "us-east-1"
	// Daemons get no more rights than the manual asks for. An admin's write would also make a missing bucket.
	identities = `{"identities": [
		{"name": "admin", "actions": ["Admin"],
			"credentials": [{"accessKey": "admin", "secretKey": "` + SecretKey + `"}]},
		{"name": "test", "actions": ["Read", "Write", "List"],
			"credentials": [{"accessKey": "` + AccessKey + `", "secretKey": "` + SecretKey + `"}]}]}`
)

// Server is one SeaweedFS process, and its files.
type Server struct {
	// Address is the host and port of the S3 API. It stays the same after Resume.
	Address string

	program, dir string
	ports        map[string]int
	command      *exec.Cmd // nil while stopped
	exited       chan struct{}
}

// Start returns a server of the test's own. Without SeaweedFS it fails the test if CI is set, and otherwise skips it.
func Start(t testing.TB) *Server {
	t.Helper()
	server, err := start(find(t))
	expect.NoError(t, err)
	t.Cleanup(server.remove)
	return server
}

var shared struct {
	sync.Mutex
	*Server
}

// Shared is like Start for tests that do not stop the server, which saves each some seconds.
// The package's TestMain must be Main.
func Shared(t testing.TB) *Server {
	t.Helper()
	shared.Lock()
	defer shared.Unlock()
	if shared.Server == nil {
		server, err := start(find(t))
		expect.NoError(t, err)
		shared.Server = server
	}
	return shared.Server
}

// Main runs a package's tests, and then removes the shared server.
func Main(m *testing.M) {
	m.Run()
	if shared.Server != nil {
		shared.remove()
	}
}

func find(t testing.TB) string {
	t.Helper()
	root, _ := machinetest.Checkout() // Without Go, the PATH is left.
	installed := filepath.Join(root, ".tools", "seaweedfs", "bin", "weed")
	for _, name := range []string{installed, "weed"} {
		if program, err := exec.LookPath(name); err == nil {
			return program
		}
	}
	machinetest.Need(t, errors.New("this test needs SeaweedFS: run `make shared-install`"))
	return ""
}

func start(program string) (*Server, error) {
	dir, err := os.MkdirTemp("", "seaweedfs")
	if err != nil {
		return nil, err
	}
	s := &Server{program: program, dir: dir, ports: freePorts()}
	s.Address = fmt.Sprint("127.0.0.1:", s.ports["s3.port"])
	err = errors.Join(
		os.Setenv("AWS_ACCESS_KEY_ID", AccessKey), os.Setenv("AWS_SECRET_ACCESS_KEY", SecretKey),
		os.Unsetenv("AWS_SESSION_TOKEN"), os.WriteFile(filepath.Join(dir, "s3.json"), []byte(identities), 0o600),
	)
	if err == nil {
		err = s.run()
	}
	if err != nil {
		s.remove()
		return nil, err
	}
	return s, nil
}

// freePorts stays below the range of outgoing connections, so that none takes a port during a stop.
func freePorts() map[string]int {
	ports := map[string]int{}
	for _, part := range []string{"master", "volume", "filer", "s3"} {
		for _, flag := range []string{part + ".port", part + ".port.grpc"} {
			for ports[flag] == 0 {
				port := 10000 + mathrand.IntN(20000)
				if listener, err := net.Listen("tcp", fmt.Sprint("127.0.0.1:", port)); err == nil {
					defer listener.Close()
					ports[flag] = port
				}
			}
		}
	}
	return ports
}

func (s *Server) run() error {
	args := strings.Fields(`server -dir . -ip 127.0.0.1 -ip.bind 127.0.0.1 -master.telemetry=false -master.peers none
		-master.volumeSizeLimitMB 1024 -volume.max 64 -volume.minFreeSpace 0 -volume.preStopSeconds 0
		-s3 -s3.config s3.json -s3.port.iceberg 0`)
	for flag, port := range s.ports {
		args = append(args, "-"+flag, strconv.Itoa(port))
	}
	log, err := os.Create(filepath.Join(s.dir, "log"))
	if err != nil {
		return err
	}
	defer log.Close()
	command := exec.Command(s.program, args...)
	// With no other home, it finds none of the user's own settings.
	command.Dir, command.Env, command.Stderr = s.dir, []string{"HOME=" + s.dir, "TMPDIR=" + s.dir}, log
	command.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	if err := command.Start(); err != nil {
		return err
	}
	exited := make(chan struct{})
	go func() {
		_ = command.Wait() // The log says why it ended.
		close(exited)
	}()
	s.command, s.exited = command, exited
	for deadline := time.After(expect.Timeout); ; {
		if err = s.tryWriting(); err == nil {
			return nil
		}
		select {
		case <-time.After(100 * time.Millisecond):
			continue
		case <-exited:
		case <-deadline:
		}
		logged, _ := os.ReadFile(log.Name())
		return fmt.Errorf("SeaweedFS did not start: %w\n%s", err, logged[max(0, len(logged)-2000):])
	}
}

func (s *Server) tryWriting() error {
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	client := s.Client()
	// After Resume the bucket is there already. Any other failure shows below.
	_ = client.MakeBucket(ctx, Bucket, minio.MakeBucketOptions{})
	_, err := client.PutObject(ctx, Bucket, "ready", strings.NewReader("yes"), 3, minio.PutObjectOptions{})
	return err
}

// Client lets a test look into the bucket, or damage what is there.
func (s *Server) Client() *minio.Client {
	client, err := minio.New(s.Address, &minio.Options{
		Creds: credentials.NewStaticV4("admin", SecretKey, ""), Region: region, MaxRetries: 1,
	})
	if err != nil {
		panic(err) // Only a malformed address makes it fail.
	}
	return client
}

// NewURL returns a value for store.blobs, with a prefix that is not yet in use.
func (s *Server) NewURL() string {
	return fmt.Sprintf("s3://%s/%s?endpoint=http://%s&region=%s", Bucket, rand.Text(), s.Address, region)
}

// Open opens a value of store.blobs, which may also name a folder, until the test ends.
func Open(t testing.TB, url string) objectstore.Store {
	t.Helper()
	at, err := objectstore.Parse(url)
	expect.NoError(t, err)
	objects, err := objectstore.Open(t.Context(), at)
	expect.NoError(t, err)
	t.Cleanup(objects.Close)
	return objects
}

// Stop ends the server as a crash would. It may be called more than once.
func (s *Server) Stop() {
	if s.command == nil {
		return
	}
	_ = s.command.Process.Kill() // It may have ended by itself.
	<-s.exited
	s.command = nil
	// No flag moves these.
	for flag, port := range s.ports {
		part := strings.Replace(strings.Replace(flag, ".port", "", 1), ".", "-", 1)
		_ = os.Remove(fmt.Sprintf("/tmp/seaweedfs-%s-%d.sock", part, port))
	}
}

// Resume starts a stopped server again, and returns once it takes writes.
func (s *Server) Resume(t testing.TB) {
	t.Helper()
	expect.NoError(t, s.run())
}

func (s *Server) remove() {
	s.Stop()
	_ = os.RemoveAll(s.dir)
}
