package pod

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"
)

// link is a network interface.
type link struct {
	index int32
	name  string
	flags uint32
}

// isInert reports whether the link is one that a tunnel's kernel module puts in every network
// namespace. Those cannot be deleted, and lead nowhere while they are down.
func (l link) isInert() bool {
	fallbacks := []string{"tunl0", "sit0", "gre0", "gretap0", "erspan0", "ip_vti0", "ip6_vti0", "ip6tnl0", "ip6gre0"}
	return l.flags&unix.IFF_UP == 0 && slices.Contains(fallbacks, l.name)
}

// dump calls visit with the fixed part and one attribute of each of the kernel's links or routes.
func dump[Fixed any](request int, attribute uint16, visit func(fixed Fixed, value []byte)) error {
	table, err := syscall.NetlinkRIB(request, unix.AF_UNSPEC)
	if err != nil {
		return err
	}
	messages, err := syscall.ParseNetlinkMessage(table)
	if err != nil {
		return err
	}
	for _, message := range messages {
		if message.Header.Type == unix.NLMSG_DONE {
			continue
		}
		var fixed Fixed
		_, fixedErr := binary.Decode(message.Data, binary.NativeEndian, &fixed)
		attributes, err := syscall.ParseNetlinkRouteAttr(&message)
		if err := errors.Join(fixedErr, err); err != nil {
			return err
		}
		var value []byte
		for _, found := range attributes {
			if found.Attr.Type == attribute {
				value = found.Value
			}
		}
		visit(fixed, value)
	}
	return nil
}

// listLinks returns the index of loopback, and the other links that may carry packets.
func listLinks() (loopback int32, others []link, err error) {
	err = dump(unix.RTM_GETLINK, unix.IFLA_IFNAME, func(info unix.IfInfomsg, name []byte) {
		found := link{index: info.Index, name: string(bytes.TrimRight(name, "\x00")), flags: info.Flags}
		if found.flags&unix.IFF_LOOPBACK != 0 {
			loopback = found.index
		} else if !found.isInert() {
			others = append(others, found)
		}
	})
	if err != nil {
		return 0, nil, fmt.Errorf("list the network interfaces: %w", err)
	}
	return loopback, others, nil
}

// checkNoNetwork fails unless loopback is all that the pod has.
func checkNoNetwork() error {
	loopback, others, err := listLinks()
	if err != nil {
		return err
	}
	if len(others) > 0 {
		return fmt.Errorf("the pod still has the network interface %s", others[0].name)
	}
	leadsOut := false
	err = dump(unix.RTM_GETROUTE, unix.RTA_OIF, func(route unix.RtMsg, out []byte) {
		byLoopback := len(out) == 4 && int32(binary.NativeEndian.Uint32(out)) == loopback
		leadsOut = leadsOut || route.Type == unix.RTN_UNICAST && !byLoopback
	})
	if err != nil {
		return fmt.Errorf("list the routes: %w", err)
	}
	if leadsOut {
		return errors.New("the pod still has a route")
	}
	return nil
}

// removeNetwork deletes every link but loopback, whichever plugin made it. Their routes go with them.
func removeNetwork() error {
	_, others, err := listLinks()
	if err != nil {
		return err
	}
	for _, other := range others {
		// A link that was stacked on an earlier one has gone with that.
		if err := deleteLink(other.index); err != nil && !errors.Is(err, unix.ENODEV) {
			return fmt.Errorf("delete the pod's network interface %s: %w", other.name, err)
		}
	}
	return checkNoNetwork()
}

func deleteLink(index int32) error {
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC, unix.NETLINK_ROUTE)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	request, err := binary.Append(nil, binary.NativeEndian, struct {
		unix.NlMsghdr
		unix.IfInfomsg
	}{
		unix.NlMsghdr{
			Len: unix.SizeofNlMsghdr + unix.SizeofIfInfomsg, Type: unix.RTM_DELLINK,
			Flags: unix.NLM_F_REQUEST | unix.NLM_F_ACK,
		},
		unix.IfInfomsg{Index: index},
	})
	if err != nil {
		return err
	}
	if err := unix.Sendto(fd, request, 0, &unix.SockaddrNetlink{Family: unix.AF_NETLINK}); err != nil {
		return err
	}
	// The answer is a header, and then an error number, negated.
	var answer [4096]byte
	if _, err := unix.Read(fd, answer[:]); err != nil {
		return err
	}
	if negated := int32(binary.NativeEndian.Uint32(answer[unix.SizeofNlMsghdr:])); negated != 0 {
		return unix.Errno(-negated)
	}
	return nil
}
