set -e
echo 'class Hello { public static void main(String[] args) { System.out.println(6 * 7); } }' > /tmp/Hello.java
javac -d /tmp /tmp/Hello.java
java -cp /tmp Hello
rm -r /tmp/Hello.*
