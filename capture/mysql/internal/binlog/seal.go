package binlog

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/rand"
	"encoding/binary"
)

// seal encrypts a spool's file, whose events have not been masked yet, with a key that is never stored.
type seal struct{ block cipher.Block }

func newSeal() *seal {
	key := make([]byte, 32)
	_, _ = rand.Read(key)          // it never fails
	block, _ := aes.NewCipher(key) // nor does this, for a key of that size
	return &seal{block}
}

// from returns the stream that encrypts or decrypts the file from an offset on.
func (s *seal) from(offset int64) cipher.Stream {
	var counter, skipped [aes.BlockSize]byte
	binary.BigEndian.PutUint64(counter[8:], uint64(offset/aes.BlockSize))
	stream := cipher.NewCTR(s.block, counter[:])
	stream.XORKeyStream(skipped[:], skipped[:offset%aes.BlockSize])
	return stream
}

// Seal has the groups that go to disk encrypted.
func (a *Assembler) Seal() { a.group.Events.seals = true }
