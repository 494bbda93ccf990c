// Grows the Go heap on several threads, then prints its pid and waits.
package main

import (
	"fmt"
	"os"
)

func main() {
	made := make(chan []byte)
	var kept [][]byte
	for i := 0; i < 4; i++ {
		go func() { made <- make([]byte, 50<<20) }()
	}
	for i := 0; i < 4; i++ {
		kept = append(kept, <-made)
	}
	fmt.Printf("%d\nwaiting\n", os.Getpid())
	os.Stdin.Read(kept[0])
}
