// Package ascii tells the text that needs no decoding.
package ascii

import "encoding/binary"

// Is reports whether every byte is ASCII.
func Is(data []byte) bool {
	var all uint64
	for ; len(data) >= 8; data = data[8:] {
		all |= binary.LittleEndian.Uint64(data)
	}
	for _, b := range data {
		all |= uint64(b)
	}
	return all&0x8080808080808080 == 0
}
